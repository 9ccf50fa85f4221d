"""What the commands share to speak to a person or a script."""
