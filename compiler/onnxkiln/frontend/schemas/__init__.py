"""What each operator accepts, and which definition gives its meaning."""
