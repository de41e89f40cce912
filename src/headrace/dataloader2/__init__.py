"""The DataLoader2 API of TorchData 0.9."""
