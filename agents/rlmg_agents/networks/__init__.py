"""What the learners with neural networks have in common.

There is one seam, `seam.Networks`. `perceptrons` meets it in compiled code, for plain multilayer
perceptrons on the CPU, and `modules` by autograd, for any torch module on any device.
"""
