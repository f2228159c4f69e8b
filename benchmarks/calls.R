# glmmTMB's counterparts of the calls in calls.py. Prints a line for each as it ends. Arguments: file, family.
args <- commandArgs(trailingOnly = TRUE)
suppressWarnings(suppressMessages(library(glmmTMB)))
wide <- read.csv(args[1])
traits <- grep("^t", names(wide), value = TRUE)
long <- data.frame(id = factor(wide$id), x = wide$x, row = factor(seq_len(nrow(wide))),
                   trait = factor(rep(traits, each = nrow(wide))), value = unlist(wide[traits]))
long <- long[!is.na(long$value), ]
new <- transform(long[as.integer(long$row) <= 20, ], x = x + 1)

timed <- function(name, work) {
  seconds <- system.time(suppressWarnings(work))[["elapsed"]]
  cat(sprintf('{"call": "%s", "peer": %f}\n', name, seconds))
  flush(stdout())
}
timed("fit", fit <- glmmTMB(
  value ~ 0 + trait + trait:x + rr(0 + trait | id, d = 1) + diag(0 + trait | id) + rr(0 + trait | row, d = 1),
  long, family = args[2], dispformula = if (args[2] == "gaussian") ~ 0 + trait else ~ 1,
  control = glmmTMBControl(optCtrl = list(iter.max = 5000, eval.max = 10000))
))
timed("summary, health", summary(fit))
timed("scores, random effects", ranef(fit, condVar = TRUE))
timed("predict", predict(fit, type = "response"))
timed("predict 20 new rows", predict(fit, new, type = "response"))
timed("simulate", simulate(fit, 10))
timed("predict_interval", predict(fit, type = "response", se.fit = TRUE))
