"""The output's paths and its manifest. Readers and writers both come here for them."""
