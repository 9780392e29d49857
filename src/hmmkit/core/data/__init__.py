"""Data in every form that users bring, as sequences, and results going back in the same form."""
