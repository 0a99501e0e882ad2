"""The main module of a process that `multiprocessing` spawns from a Python 2 script.

Such a process runs the script again, and would not translate it.
"""

if __name__ == "__mp_main__":
    from minicaffe.pycaffe.scripts import rerun_script

    rerun_script(globals())
