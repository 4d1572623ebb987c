"""The CPU back end: LLVM IR for each pass, and a native loop that calls them from a table."""
