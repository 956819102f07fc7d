"""The Streamlit parts that pages share, and access control."""
