num: 4
