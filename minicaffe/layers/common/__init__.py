"""The layers that nearly every net has: inputs, splits, products, sums and scalings."""
