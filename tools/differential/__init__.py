"""Runs random pipelines on headrace and on TorchData 0.9, and compares what they give."""
