"""The viewer: one front end, served on loopback or written as one file that works offline.

The front end in `static/` is plain JavaScript with no build step, formatted with
`prettier --print-width 100`. `vendor/` holds unchanged builds of Observable Plot and D3, and their
licences. The browser tests need `chromium` on `PATH`.
"""
