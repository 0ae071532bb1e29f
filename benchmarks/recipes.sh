#!/usr/bin/env bash
# The paper's recipe against unifiedqa_plus.gin: the same model, data and tokens, with two seeds.
# Running it again resumes.
#
#   benchmarks/recipes.sh DATASETS_DIR OUT_DIR [STEPS] [MODEL] [SEEDS]
set -euo pipefail
datasets=${1:?a folder with a folder for each dataset} out=${2:?an output folder}
steps=${3:-120} model=${4:-small} seeds=${5:-0 1}
export UQA_DATA_DIR=$out/data

in_domain=(arc_easy arc_hard boolq commonsenseqa drop mctest narrativeqa openbookqa physical_iqa
  race ropes social_iqa squad1_1 squad2)
out_of_domain=(adversarialqa_dbidaf adversarialqa_dbert tweetqa headqa mmlu quail
  onestopqa_elementary mcscript cosmosqa dream processbank prost strategyqa pubmedqa)
runs=$out/$model half=$((steps / 2))

# score MODEL NAME
score() {
  uqa evaluate --model "$1" --out "$runs/$2-in" --limit 100 "${in_domain[@]}"
  uqa evaluate --model "$1" --out "$runs/$2-out" --limit 100 "${out_of_domain[@]}"
}

uqa prepare "${in_domain[@]}" "${out_of_domain[@]}" --from "$datasets"
for seed in $seeds; do
  for recipe in v2 plus; do
    uqa train "${in_domain[@]}" --gin_file="models/$model.gin" \
      --gin_file="recipes/unifiedqa_$recipe.gin" --out "$runs/$recipe-$seed" --seed "$seed" \
      --steps "$steps" --batch-size 4 --eval-every 0 --log-every 20 --gin.KEPT_STEPS="($half,)"
    score "$runs/$recipe-$seed" "$recipe-$seed"
  done
  # The rate is constant, so this is where a run of half the steps would end.
  score "$runs/plus-$seed/checkpoints/$half" "half-$seed"
done
for domain in in out; do
  for rival in plus half; do
    uqa compare "$runs"/v2-*-"$domain" --with "$runs/$rival"-*-"$domain" --names v2 "$rival"
  done
done
