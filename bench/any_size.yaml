# A spec with no mesh and no world size. Each benchmark passes its own size to the launcher.
version: 1
