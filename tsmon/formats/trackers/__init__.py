"""What experiment trackers keep on disk: W&B, MLflow and trackio."""
