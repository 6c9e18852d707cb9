name: pbtune
channels:
- conda-forge
dependencies:
- python=3.11.7
- pip
- pip:
  - charset-normalizer==3.5.3
  - mlflow==3.18.2
  - numpy==2.4.6
  - pandas==3.1.2
  - pillow==13.0.0
  - psutil==7.2.2
  - pyarrow==26.0.1
  - pydantic==2.14.4
  - ruamel.yaml==0.19.1
  - safetensors==0.8.0
  - scipy==1.17.1
  - torch==2.14.1
  - ./pbtune-0.2.0-057e64ac91a9-py3-none-any.whl
