"""Whole jobs, from a user's data to a folder with a scored model: `tune` and `finetune`."""
