"""What a checkpoint needs to live on the Hub: its code, its card and the upload."""
