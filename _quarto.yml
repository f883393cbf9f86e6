project:
  type: book
  resources:
    - assets/katex/**

book:
  title: deepvis
  subtitle: Learning deep visual representations, derived and built in PyTorch
  author: The deepvis authors
  output-file: deepvis
  search: true
  page-navigation: true
  chapters:
    - index.qmd
    - book/introduction.qmd
    - book/notation.qmd
    - part: Shallow networks
      chapters:
        - nbs/10_feedforward.ipynb
        - nbs/11_sparse_coding.ipynb
        - nbs/12_autoencoders.ipynb
        - nbs/13_rbm.ipynb
        - nbs/14_likelihood.ipynb
    - part: Regularizing representations
      chapters:
        - nbs/21_targets.ipynb
        - nbs/22_penalties.ipynb
        - nbs/23_digit_studies.ipynb
        - nbs/24_topography.ipynb
        - nbs/25_gabor.ipynb
        - nbs/27_invariance.ipynb
        - nbs/28_extensions.ipynb
    - part: Deep supervised learning
      chapters:
        - nbs/30_stacking.ipynb
        - nbs/31_fine_tuning.ipynb
        - nbs/32_belief_net.ipynb
        - nbs/33_top_down.ipynb
        - nbs/34_spread.ipynb
        - nbs/35_spread_training.ipynb
        - nbs/36_three_phases.ipynb
    - part: Visual codes
      chapters:
        - nbs/40_sift.ipynb
        - nbs/41_bag_of_words.ipynb
        - nbs/42_classification.ipynb
        - nbs/43_dictionaries.ipynb
        - nbs/44_baselines.ipynb
        - nbs/45_aggregation.ipynb
        - nbs/46_local_labels.ipynb
        - nbs/47_hierarchy.ipynb
        - nbs/48_channels.ipynb
        - nbs/49_many_bags.ipynb
        - nbs/50_trust.ipynb
        - nbs/50_uncertainty.ipynb
        - nbs/51_code_tables.ipynb
    - part: Pooling and beyond
      chapters:
        - nbs/60_pooling.ipynb
        - nbs/61_episodes.ipynb
        - nbs/62_soft_pyramid.ipynb
        - nbs/63_partitions.ipynb
        - nbs/64_latent.ipynb
        - nbs/65_end_to_end.ipynb
        - nbs/66_convolutional.ipynb
        - nbs/67_pool_tables.ipynb
        - nbs/68_afterword.ipynb
    - part: Explore and teach
      chapters:
        - nbs/69_play.ipynb
        - docs/results.md
        - docs/teaching.md
    - part: Manual
      chapters:
        - docs/library.md
        - docs/command-line.md
        - book/reference.qmd
        - book/modules.qmd
        - docs/speed.md
        - docs/contributing.md
    - part: Estimators and the command
      chapters:
        - nbs/90_estimators.ipynb
        - nbs/91_holdout.ipynb
        - nbs/91_settings.ipynb
        - nbs/92_encoder.ipynb
        - nbs/92_deep_base.ipynb
        - nbs/92_deep_classifiers.ipynb
        - nbs/93_presets.ipynb
        - nbs/93_tailoring.ipynb
        - nbs/93_image_inputs.ipynb
        - nbs/93_image_classifier.ipynb
        - nbs/94_assessment.ipynb
        - nbs/94_report.ipynb
        - nbs/94_loading.ipynb
        - nbs/95_runner.ipynb
        - nbs/97_phases.ipynb
        - nbs/97_code_trials.ipynb
        - nbs/97_pool_trials.ipynb
        - nbs/98_catalogue.ipynb
        - nbs/99_cli.ipynb
    - book/references.qmd
  appendices:
    - book/glossary.qmd
    - book/errata.qmd
    - nbs/70_gradients.ipynb
    - nbs/71_pooling_gradients.ipynb
    - part: The toolbox
      chapters:
        - nbs/80_kernels.ipynb
        - nbs/81_training.ipynb
        - nbs/81_learners.ipynb
        - nbs/84_folders.ipynb
        - nbs/85_streaming.ipynb
        - nbs/86_datasets.ipynb
        - nbs/87_profiles.ipynb
        - nbs/87_records.ipynb
        - nbs/88_plots.ipynb
        - nbs/88_map_plots.ipynb
        - nbs/88_flipbook.ipynb
        - nbs/89_patches.ipynb
        - nbs/89_many_rows.ipynb

bibliography: references.bib

execute:
  enabled: false

format:
  html:
    theme:
      light: [default, assets/book.scss, assets/light.scss]
      dark: [default, assets/book.scss, assets/dark.scss]
    respect-user-color-scheme: true
    highlight-style: a11y
    grid:
      sidebar-width: 260px
      body-width: 960px
      margin-width: 180px
    toc: true
    code-copy: true
    code-overflow: wrap
    html-math-method:
      method: katex
      url: /assets/katex/
  typst:
    papersize: a4
    toc: true
    toc-depth: 1
    include-before-body:
      text: |
        // The book template ignores Quarto's margins, and lists more on a part's first page than fits there.
        #set page(margin: (x: 1.8cm, top: 3cm, bottom: 2.5cm))
        #state("outline-small-depth-state", none).update(1)
        #show ref: it => { show regex("\.$"): none; it }
        #let listing = Skylighting
        #let Skylighting(..parts) = { set par(justify: false); set text(size: 8pt); listing(..parts) }
        #show table: set par(justify: false)
        // Quarto sets exercises centred and in italics. A second emphasis undoes the first.
        #let framed = exercise
        #let exercise(..parts, body) = framed(..parts, emph(body))
        #show figure.where(kind: "exercise"): set align(start)
