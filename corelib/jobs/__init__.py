"""One function for each user task: files in, result folder out."""
