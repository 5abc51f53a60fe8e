"""The public functions. They take paths and any library's images, and hand plain types to the layers below.

`io` is imported where a file is first needed: registering arrays needs none of its libraries.
"""
