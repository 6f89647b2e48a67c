"""Dead letters: their envelope, finding them and replaying them."""
