"""Learning the labels of single scans, which takes far fewer steps than learning to register them."""
