"""From a model and stimuli to a result that can be printed and compared."""
