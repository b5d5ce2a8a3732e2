mesh:
  cp: 6
  hcp: [2, 3]
