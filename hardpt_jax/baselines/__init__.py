"""What HardPT is compared with, each as a `Recipe` for its training loop."""
