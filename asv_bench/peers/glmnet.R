# Rscript glmnet.R FOLDER N D: time a multinomial lasso path on the raw doubles in FOLDER.
suppressMessages(library(glmnet))
arguments <- commandArgs(TRUE)
doubles <- function(name) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / 8)
}
X <- matrix(doubles("X"), as.integer(arguments[2]), as.integer(arguments[3]), byrow = TRUE)
y <- factor(doubles("y"))
lambda <- 1 / (doubles("Cs") * nrow(X))

times <- c()
while (length(times) < 3 && sum(times) < 10) {
  times <- c(times, system.time(
    path <- glmnet(X, y, family = "multinomial", lambda = lambda, standardize = FALSE)
  )[["elapsed"]])
}
rows <- unlist(lapply(coef(path), as.vector))  # by class, then C, then the intercept and features
writeBin(c(median(times), rows), file.path(arguments[1], "result"))
