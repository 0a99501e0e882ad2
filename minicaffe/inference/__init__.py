"""Running a trained net: over files of samples, or frozen for serving."""
