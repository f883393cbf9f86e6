project:
  type: default
  output-dir: _slides
  lib-dir: libs
  resources:
    - assets/katex/**

format:
  revealjs:
    theme: [default, slides.scss]
    width: 1280
    height: 720
    slide-number: true
    scrollable: true
    code-line-numbers: false
    code-overflow: wrap
    footer: deepvis, after Hanlin Goh's *Learning Deep Visual Representations*
    html-math-method:
      method: katex
      url: assets/katex/
