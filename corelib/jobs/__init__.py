"""One file for each task of `corelib.tasks`: files in, result out."""
