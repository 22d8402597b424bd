# Writes a promtool test that holds the rules and the dashboard against what a gateway exports.
# $metrics is its /metrics and $rules the text of alerts.yml. The input is the dashboard.

def without_variables:
  gsub("\\$job"; "shop") | gsub("\\$(instance|route)"; ".*") | gsub("\\$__rate_interval"; "5m");

def selectors: scan("stampede_\\w+(?:\\{[^}]*\\})?");

# One selector for each value in code=~"5xx|error". A bound has only one of its spellings.
def each_alternative:
  ., (. as $selector
    | capture("(?<name>\\w+)(?<sign>[=!]~)\"(?<values>[^\"]*\\|[^\"]*)\"")
    | select(.name != "le")
    | . as {$name, $sign, $values}
    | $selector | split("\($name)\($sign)\"\($values)\"") | join("\($name)=\"\($values | split("|")[])\""));

def expect($labels): {expr: ., eval_time: "5m", exp_samples: [{labels: $labels, value: 1}]};

def has_a_result: "group(\(.))" | expect("{}");

def has_label($name):
  "group by (has) (label_replace(\(.), \"has\", \"it\", \"\($name)\", \".+\"))" | expect("{has=\"it\"}");

def scraped_series:
  capture("^(?<name>\\w+)(\\{(?<labels>.*)\\})? ")
  | {series: "\(.name){job=\"shop\",instance=\"a\",\(.labels // "")}", values: "0+60x5"};

{
  tests: [{
    interval: "1m",
    input_series: [$metrics | split("\n")[] | scraped_series],
    promql_expr_test: [
      ([$rules, .panels[].targets[].expr | without_variables | selectors | each_alternative] | unique[] | has_a_result),
      (.panels[].targets[]
        | (.expr | without_variables) as $query
        | ($query | has_a_result), (.legendFormat | scan("\\{\\{(\\w+)\\}\\}") as [$name] | $query | has_label($name))),
      (.templating.list[]
        | select(.type == "query")
        | .query | without_variables | capture("^label_values\\((?<selector>.*), (?<name>\\w+)\\)$")
        | . as {$selector, $name} | $selector | has_label($name))
    ]
  }]
}
