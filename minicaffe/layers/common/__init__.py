"""The layers that nearly every net has: inputs, splits, products and sums."""
