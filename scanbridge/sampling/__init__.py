"""What training draws from: the lists of cases, their preprocessed cache, and batches."""
