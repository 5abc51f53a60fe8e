def check_grids(a,b): pass
def check_memory(*a): pass
