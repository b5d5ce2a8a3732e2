mesh:
  tp: 2
  pp: 2
  dp: 2
