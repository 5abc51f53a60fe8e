"""From images as users have them to what the methods match."""
