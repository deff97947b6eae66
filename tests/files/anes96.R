# Prints the reference numbers of tests/inference. Run it in this folder.
options(digits = 10)
people <- read.csv("anes96.csv")
rows <- seq_len(nrow(people)) - 1

people <- transform(people, w = 500 + 37.5 * (rows %% 29), psu = rows %% 41)
for (ids in c(~1, ~psu)) {
  design <- survey::svydesign(ids = ids, weights = ~w, data = people)
  fit <- survey::svyglm(I(PID > 3) ~ selfLR + age + educ, design, family = quasibinomial(),
                        control = glm.control(epsilon = 1e-14))
  print(survey::SE(fit)[c(2, 3, 4, 1)])
  print(survey::regTermTest(fit, ~ age + educ, df = Inf)$chisq)
}

people <- transform(
  people,
  party = factor(findInterval(PID, c(2, 5))),
  school = cut(educ, c(0, 3, 5, 7), c("high", "college", "graduate")),
  town = ifelse(logpopul > 2, "large", "small"),
  rich = income > 19
)[rep(rows + 1, 1 + rows %% 3), ]
fit <- nnet::multinom(party ~ age + I((age / 10)^2) + selfLR * town + school + rich, people,
                      reltol = 1e-16, maxit = 10000, trace = FALSE, Hess = TRUE)
effects <- marginaleffects::avg_slopes(fit, numderiv = "richardson")
print(as.data.frame(effects)[c("term", "contrast", "group", "estimate", "std.error")])
