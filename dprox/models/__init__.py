"""Estimators, paths, cross-validation and model files.

The public names are in `estimators`, `paths`, `traits` and `encoder`. An estimator is built in
layers: `fitted` holds the solution, `base` fits it, `selection` gives or chooses alpha, and
`scikit_learn` adds that library's interface. The subpackages do the work behind their methods.

scikit-learn takes longer to load than all else together, so `path` and the command line do without
it: only `estimators`, `encoder` and `scikit_learn` import it up front.
"""
