"""The program that runs inside the environment under test: `python -m cudaplan_probe TASK.json RESULT.json`.

This folder is copied out and run by another interpreter, from torch 1.4 on Python 3.6 to the newest. So it
imports only the standard library, itself and, inside functions, the packages under test. It uses no syntax newer than 3.6.
"""
