# conda env create -f environment.yml && conda activate orlbook
name: orlbook
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu>=2.10
  - gymnasium>=1.1
  - distributed>=2024.8
  - h5py>=3.11
  - imageio
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - jinja2>=3.1
  - joblib>=1.4
  - jupyterlab>=4.2
  - jupytext>=1.16
  - matplotlib-base>=3.9
  - mujoco-python
  - numpy>=2.2,<2.5  # 2.5 draws other binomials from a seed, so stored outputs would differ
  - openpyxl>=3.1
  - pandas>=2.2
  - papermill>=2.6
  - pillow>=10
  - platformdirs>=4
  - pyarrow>=16
  - pyyaml>=6
  - scikit-learn>=1.7
  - scipy>=1.13
  - seaborn-base>=0.13
  - tqdm>=4.66
  - hypothesis
  - mypy
  - nbval>=0.11
  - pytest>=8
  - pytest-xdist
  - ruff
  - pip
  - pip:
      - --editable .
