"""One `keras.Model` per family: its objective and its generation methods."""
