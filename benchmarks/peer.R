# Times one peer three times, from data frame to standard errors. Prints the median and the log-likelihood.
# Arguments: peer, file, REML, formula; for glmmTMB also the dispformula, the family and the traits to stack.
args <- commandArgs(trailingOnly = TRUE)
suppressWarnings(suppressMessages(library(args[1], character.only = TRUE)))
data <- read.csv(args[2])
formula <- as.formula(args[4])

if (args[1] == "glmmTMB") {
  traits <- args[-(1:6)]
  data$obs <- seq_len(nrow(data))
  long <- data[rep(data$obs, length(traits)), setdiff(names(data), traits)]
  long$trait <- factor(rep(traits, each = nrow(data)), traits)
  long$value <- unlist(data[traits], use.names = FALSE)
  long <- long[!is.na(long$value), ]
  patient <- glmmTMBControl(optCtrl = list(iter.max = 5000, eval.max = 10000))
  run <- function() glmmTMB(formula, long, family = args[6], dispformula = as.formula(args[5]), control = patient)
} else {
  for (name in all.vars(formula[[3]])) {
    if (name %in% unlist(lapply(findbars(formula), function(bar) all.vars(bar[[3]]))) &&
        !name %in% all.vars(nobars(formula))) data[[name]] <- factor(data[[name]])
  }
  run <- function() lmer(formula, data, REML = as.logical(args[3]))
}

seconds <- numeric(3)
for (k in 1:3) seconds[k] <- system.time(suppressWarnings(vcov(fit <- run())))[["elapsed"]]
loglik <- if (args[1] == "glmmTMB") -fit$fit$objective else logLik(fit)
cat(sprintf('{"seconds": %f, "llf": %f}\n', median(seconds), loglik))
