# bigstatsr with five folds, on the cohort of benchmarks/polygenic.py: FOLDER TRAIT SCRATCH.
# It reads one bed file, so the chromosomes are joined before the clock starts.
suppressMessages(library(bigsnpr))
arguments <- commandArgs(trailingOnly = TRUE)
traits <- read.delim(file.path(arguments[1], "traits.tsv"))
covariates <- as.matrix(traits[, c("age", "sex", paste0("PC", 1:10))])
train <- which(traits$split != "test")
test <- which(traits$split == "test")
regression <- if (arguments[2] == "disease") big_spLogReg else big_spLinReg
options(bigstatsr.check.parallel.blas = FALSE, default.nproc.blas = NULL)
set.seed(0)
cat("ready\n")
seconds <- system.time({
    stored <- snp_readBed(file.path(arguments[3], "all.bed"), file.path(arguments[3], "bigsnp"))
    G <- snp_attach(stored)$genotypes
    fit <- regression(
        G, traits[train, arguments[2]], ind.train = train, covar.train = covariates[train, ],
        pf.covar = rep(0, ncol(covariates)), K = 5, ncores = parallel::detectCores()
    )
})[["elapsed"]]
margins <- predict(fit, G, ind.row = test, covar.row = covariates[test, ], proba = FALSE)
writeBin(as.double(margins), file.path(arguments[3], "margins"))
cat(sprintf('{"seconds": %f}\n', seconds))
