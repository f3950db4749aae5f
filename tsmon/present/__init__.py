"""What both front ends show: columns, labels, sentences and JSON records."""
