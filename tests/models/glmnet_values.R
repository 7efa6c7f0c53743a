# Writes glmnet_values.json: Rscript glmnet_values.R. test_against_glmnet.py has the same data.
suppressMessages(library(glmnet))
glmnet.control(epsnr = 1e-14, mxitnr = 200)
i <- 1:90
x <- outer(i, 1:6, function(i, j) j * sin(i * i * j + j) + j - 3)
signal <- drop(x %*% c(0.6, -0.4, 0.2, 0, 0, 0.1)) + sin(7 * i * i) / 2
w <- 1 + i %% 3
o <- cos(i) / 4
amount <- exp(signal)
time <- ceiling(4 * exp(-signal))
event <- as.numeric(i %% 4 > 0)
tweedie <- function(p) {
  family <- quasi(link = "log", variance = "mu")
  family$variance <- function(mu) mu^p
  family$dev.resids <- function(y, mu, wt) {
    2 * wt * (y^(2 - p) / ((1 - p) * (2 - p)) - y * mu^(1 - p) / (1 - p) + mu^(2 - p) / (2 - p))
  }
  family
}
share <- floor(5 / (1 + exp(-2 * signal))) / 4
fit <- function(y, family, ...) {
  found <- glmnet(x, y, family, weights = w, offset = o, alpha = 0.7,
                  lambda = c(0.2, 0.05, 0.01), thresh = 1e-20, maxit = 1e7, ...)
  rows <- apply(as.matrix(coef(found)), 2, function(v) paste(sprintf("%.9g", v), collapse = ", "))
  paste0("[\n", paste0("    [", rows, "]", collapse = ",\n"), "\n  ]")
}
fits <- c(
  gamma = fit(amount, Gamma(link = "log")),
  tweedie = fit(amount * event, tweedie(1.3)),
  binomial = fit(cbind(1 - share, share), "binomial"),
  bounded = fit(floor(amount), "poisson", lower.limits = -0.25,
                upper.limits = c(0.3, Inf, 0, 1, 1, 1), penalty.factor = c(0, 1, 1, 2, 1, 1)),
  cox = fit(cbind(time = time, status = event), "cox")
)
writeLines(c("{", paste0('  "', names(fits), '": ', fits, collapse = ",\n"), "}"), "glmnet_values.json")
