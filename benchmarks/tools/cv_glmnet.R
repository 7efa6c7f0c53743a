# cv.glmnet with five folds, on the files that benchmarks/defaults.py writes: LOSS FOLDER.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
family <- c(squared = "gaussian", logistic = "binomial", multinomial = "multinomial")[[arguments[1]]]

doubles <- function(name) {
    path <- file.path(arguments[2], name)
    readBin(path, "double", file.size(path) / 8)
}
read_matrix <- function(name) {
    part <- function(suffix) doubles(paste0(name, ".", suffix))
    shape <- part("shape")
    if (shape[3] == 0) return(matrix(part("values"), shape[1], shape[2]))
    sparseMatrix(part("indices"), p = part("indptr"), x = part("values"), dims = shape[1:2], index1 = FALSE)
}

X <- read_matrix("train")
y <- doubles("train.target")
set.seed(0)
cat("ready\n")
seconds <- system.time(fit <- suppressWarnings(cv.glmnet(X, y, family = family, nfolds = 5)))[["elapsed"]]
writeBin(as.double(predict(fit, read_matrix("test"), s = "lambda.min")), file.path(arguments[2], "margins"))
cat(sprintf('{"seconds": %f}\n', seconds))
