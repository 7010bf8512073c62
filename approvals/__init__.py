"""Human oversight: who may do what, the gates that they decide, and the record of it.

Pages, API and command line act through this package. It imports `runs`, and nothing else of Holdshort.
"""
