"""LSTM-DDPG, after Jia, Gao and Peng (2021), doi:10.3390/s21196571."""
