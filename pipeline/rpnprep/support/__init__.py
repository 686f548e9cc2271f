"""Small tools that know nothing of Faster R-CNN's rules. Every other package may use them."""
