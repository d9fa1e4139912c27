"""Write a node that goes wrong in a browser in another way that means the same."""
