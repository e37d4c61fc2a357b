"""The reasoner: evidence sources retrieve candidates and their features, and a reranker scores them."""
