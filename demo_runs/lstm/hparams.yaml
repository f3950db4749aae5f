hidden_size: 96
learning_rate: 0.005
