"""`misstep generate`: from what the user named to a verified suite in a folder.

`job` takes an `order`, has the tasks made, and writes them through `folder`. They come either

- `from_database`, or
- `from_tools`, after `origin` and `servers` have found the tools and `policy` the rules for them.

The making itself is in `misstep.generation`. It cannot play an episode, so that is done here.
"""
