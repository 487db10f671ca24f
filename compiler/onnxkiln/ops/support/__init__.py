"""What several families of operators share. Nothing here registers an operator."""
