#!/usr/bin/env bash
# The paper's experiment in small: t5-small on the v1 and on the v2 datasets for equal steps,
# compared in and out of domain. Running it again resumes.
#
#   benchmarks/v1_against_v2.sh DATASETS_DIR OUT_DIR [STEPS]
set -euo pipefail
datasets=${1:?a folder with a folder for each dataset} out=${2:?an output folder} steps=${3:-400}
export UQA_DATA_DIR=$out/data

# The samples lack these altogether, or have at most one training question.
absent=(--without 'ai2_*' --without '*_with_ir')
untrainable=(--without qasc --without winogrande --without 'natural_questions*' --without quoref
  --without boolq_np)
# The samples lack these, or have at most two questions to evaluate.
unscorable=(--without '*_with_ir' --without boolq_np --without 'natural_questions*'
  --without 'record*' --without qaconv --without race_c --without reclor --without mcscript2)

train() {
  uqa train --gin_file=models/small.gin --gin_file="recipes/unifiedqa_$1.gin" --out "$out/$1" \
    --steps "$steps" --batch-size 8 --log-every 10 --save-every 100 "${@:2}"
}

# It fails for the datasets that are absent, after preparing all the others.
uqa prepare unifiedqa_v2 unifiedqa_out_of_domain --from "$datasets" || true
train v1 "${absent[@]:0:2}"
train v2 "${absent[@]}" "${untrainable[@]}" --eval-every 0
for version in v1 v2; do
  uqa evaluate --model "$out/$version" --out "$out/$version-scores" "${unscorable[@]}" \
    --limit 200 unifiedqa_in_domain unifiedqa_out_of_domain
done
uqa compare "$out/v1-scores" "$out/v2-scores" --names v1 v2 --out "$out/comparison"
